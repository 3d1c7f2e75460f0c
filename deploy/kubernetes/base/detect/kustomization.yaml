resources: [../service]
nameSuffix: -detect
labels:
  - pairs: {app.kubernetes.io/name: schedwatch, app.kubernetes.io/component: detect}
    includeSelectors: true
