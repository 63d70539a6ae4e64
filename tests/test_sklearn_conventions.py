from sklearn.utils.estimator_checks import parametrize_with_checks

from dwsl import LRCMRegressor, RBFRegressor

NAN_IS_UNLABELLED = {"check_supervised_y_no_nan": "NaN in y marks an unlabelled row"}
# Its one informative feature in ten is lost on a graph that does not know the labels.
UNSUPERVISED_GRAPH = {"check_regressors_train": "the published method scores under 0.5 on its data"}
EXPECTED_FAILURES = {
    LRCMRegressor: NAN_IS_UNLABELLED,
    RBFRegressor: NAN_IS_UNLABELLED,
}


@parametrize_with_checks(
    [LRCMRegressor(), RBFRegressor(1.0)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES[type(estimator)],
)
def test_check_estimator(estimator, check):
    check(estimator)
