# A scheduler, two workers and an S3 server on a private network, with no published ports:
#
#     docker compose -f cluster/compose.yaml run --rm job
x-environment: &environment
  AWS_ACCESS_KEY_ID: local
  AWS_SECRET_ACCESS_KEY: local
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  AWS_ENDPOINT_URL: http://s3:5000
  BUCKET: dwsl
  DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786

x-dwsl: &dwsl
  build:
    context: ..
    dockerfile: cluster/Dockerfile
  environment: *environment
  init: true

services:
  s3:
    image: motoserver/moto:latest

  bucket:
    <<: *dwsl
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().mkdirs('dwsl', exist_ok=True)"]
    restart: on-failure:5
    depends_on: [s3]

  scheduler:
    <<: *dwsl
    command: [dask, scheduler, --no-dashboard]

  worker:
    <<: *dwsl
    command: [dask, worker, --nthreads, "1", --memory-limit, 2GB, --no-dashboard]
    deploy:
      replicas: 2
    depends_on: [scheduler]

  job:
    <<: *dwsl
    command: [dwsl, run, /jobs/job.toml]
    depends_on:
      bucket:
        condition: service_completed_successfully
      worker:
        condition: service_started
