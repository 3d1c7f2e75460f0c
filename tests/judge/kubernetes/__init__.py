"""The diagnosis of pods, judged by a live kube-scheduler."""
