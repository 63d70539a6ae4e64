#!/usr/bin/env bash
# Run a command beside a local Dask scheduler, two workers and an S3 server, all on loopback:
#
#     cluster/local.sh dwsl run cluster/job.toml
#
# With no command it opens a shell. The bucket s3://dwsl lives in memory until the command ends.
# It needs the `test` extra, which has moto and s3fs.
set -euo pipefail

export AWS_ACCESS_KEY_ID=local AWS_SECRET_ACCESS_KEY=local AWS_DEFAULT_REGION=us-east-1
export AWS_EC2_METADATA_DISABLED=true
export AWS_ENDPOINT_URL=http://127.0.0.1:${S3_PORT:=9000}
export DASK_SCHEDULER_ADDRESS=tcp://127.0.0.1:${SCHEDULER_PORT:=8786}
export BUCKET=dwsl
unset AWS_PROFILE AWS_SESSION_TOKEN

logs=$(mktemp -d)
echo "Logs are in $logs" >&2
loopback=(--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0)
servers=()
trap 'kill "${servers[@]}" 2>/dev/null; wait' EXIT

moto_server -H 127.0.0.1 -p "$S3_PORT" >"$logs/s3.log" 2>&1 &
servers+=($!)
dask scheduler --port "$SCHEDULER_PORT" "${loopback[@]}" >"$logs/scheduler.log" 2>&1 &
servers+=($!)
dask worker --nworkers "${WORKERS:-2}" --nthreads 1 "${loopback[@]}" >"$logs/workers.log" 2>&1 &
servers+=($!)

for _ in $(seq 150); do
    (: <"/dev/tcp/127.0.0.1/$S3_PORT") 2>/dev/null && break
    sleep 0.2
done
python -c "import s3fs; s3fs.S3FileSystem().mkdir('$BUCKET')"

"${@:-${SHELL:-bash}}"
