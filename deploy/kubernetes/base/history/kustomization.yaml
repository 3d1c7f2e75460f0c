resources: [../service]
nameSuffix: -history
labels:
  - pairs: {app.kubernetes.io/name: schedwatch, app.kubernetes.io/component: history}
    includeSelectors: true
