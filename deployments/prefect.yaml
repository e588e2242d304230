# The general deployments, for a work pool. Every worker needs preheat installed, and pulls no code.
#   prefect work-pool create --type process preheat
#   prefect deploy --all --prefect-file deployments/prefect.yaml
name: preheat
build: null
push: null
pull: []

definitions:
  on-the-pool: &on-the-pool
    name: preheat
    tags: [preheat]
    work_pool:
      name: preheat
      job_variables:
        env:
          # The automation that crashes zombie runs expects this pace.
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"

deployments:
  - <<: *on-the-pool
    entrypoint: preheat.flows.status.status
  - <<: *on-the-pool
    entrypoint: preheat.flows.deploy.deploy
  - <<: *on-the-pool
    entrypoint: preheat.flows.redeploy.redeploy
  - <<: *on-the-pool
    entrypoint: preheat.flows.rollback.rollback
  - <<: *on-the-pool
    entrypoint: preheat.flows.start.start
  - <<: *on-the-pool
    entrypoint: preheat.flows.stop.stop
  - <<: *on-the-pool
    entrypoint: preheat.flows.prefetch.prefetch
  - <<: *on-the-pool
    entrypoint: preheat.flows.benchmark.benchmark
  - <<: *on-the-pool
    entrypoint: preheat.flows.evaluate.evaluate
  - <<: *on-the-pool
    entrypoint: preheat.flows.tune.tune
  - <<: *on-the-pool
    entrypoint: preheat.flows.remove.remove
  - <<: *on-the-pool
    entrypoint: preheat.flows.prune.prune
  - <<: *on-the-pool
    entrypoint: preheat.flows.drain.drain
  - <<: *on-the-pool
    entrypoint: preheat.flows.resume.resume
  - <<: *on-the-pool
    entrypoint: preheat.flows.watch.watch
  - <<: *on-the-pool
    entrypoint: preheat.flows.supervise.supervise
