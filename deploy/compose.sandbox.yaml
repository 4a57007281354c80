# Lets bubblewrap make its namespaces and mounts. README.md says what this gives up.
services:
  worker:
    security_opt:
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
