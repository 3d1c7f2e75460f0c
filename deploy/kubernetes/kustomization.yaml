# kubectl apply -k deploy/kubernetes, once the image is in your registry and the secret exists (docs/deployment.md).
resources:
  - reader
  - base
images:
  - name: schedwatch
    newName: schedwatch
    newTag: local
