resources: [../service]
nameSuffix: -ingest
labels:
  - pairs: {app.kubernetes.io/name: schedwatch, app.kubernetes.io/component: ingest}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/serviceAccountName, value: schedwatch-reader}
      - {op: replace, path: /spec/template/spec/automountServiceAccountToken, value: true}
