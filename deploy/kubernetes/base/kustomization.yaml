namespace: schedwatch
resources: [ingest, snapshot, detect, notify, web, servers.yaml]
configMapGenerator:
  - name: schedwatch
    files: [schedwatch.toml]
