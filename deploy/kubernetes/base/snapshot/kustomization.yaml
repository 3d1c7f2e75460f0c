resources: [../service]
nameSuffix: -snapshot
labels:
  - pairs: {app.kubernetes.io/name: schedwatch, app.kubernetes.io/component: snapshot}
    includeSelectors: true
