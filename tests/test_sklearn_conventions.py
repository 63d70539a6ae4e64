from sklearn.utils.estimator_checks import parametrize_with_checks

from dwsl import LRCMRegressor, RBFRegressor

EXPECTED_FAILURES = {
    RBFRegressor: {"check_supervised_y_2d": "an n x 1 target is taken without a warning"},
}


@parametrize_with_checks(
    [LRCMRegressor(), RBFRegressor(1.0)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(type(estimator), {}),
)
def test_check_estimator(estimator, check):
    check(estimator)
