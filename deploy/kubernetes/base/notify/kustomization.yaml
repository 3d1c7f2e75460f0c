resources: [../service]
nameSuffix: -notify
labels:
  - pairs: {app.kubernetes.io/name: schedwatch, app.kubernetes.io/component: notify}
    includeSelectors: true
