resources: [../service]
nameSuffix: -web
labels:
  - pairs: {app.kubernetes.io/name: schedwatch, app.kubernetes.io/component: web}
    includeSelectors: true
