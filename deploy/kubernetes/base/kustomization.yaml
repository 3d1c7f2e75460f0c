namespace: schedwatch
resources: [ingest, snapshot, detect, notify, history, web, servers.yaml]
configMapGenerator:
  - name: schedwatch
    files: [schedwatch.toml]
