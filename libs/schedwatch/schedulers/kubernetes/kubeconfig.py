"""The client library's kubeconfig loader. We run the credential plugin, because it never ends one that hangs."""

import json
from base64 import b64encode
from typing import Any

from kubernetes_asyncio.config.exec_provider import ExecProvider
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from schedwatch.model.errors import PollError
from schedwatch.schedulers.process import run_to_end

_ADVICE = "check that `kubectl get nodes` works with this kubeconfig"


class _Loader(KubeConfigLoader):
    async def load_from_exec_plugin(self) -> bool:
        user: Any = self._user
        plugin = ExecProvider(user["exec"])
        request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": False}}
        label = f"the credential plugin {plugin.args[0]}"
        outcome = await run_to_end(
            plugin.args,
            label=label,
            if_missing=_ADVICE,
            environment=plugin.env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
        )
        output = outcome.checked(label, _ADVICE)
        try:
            status = json.loads(output)["status"]
            if status.get("token"):
                self.token = f"Bearer {status['token']}"
            else:
                user.value["client-certificate-data"] = b64encode(status["clientCertificateData"].encode()).decode()
                user.value["client-key-data"] = b64encode(status["clientKeyData"].encode()).decode()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise PollError(f"{label} printed no token or certificate; {_ADVICE}") from None
        return True


async def load_kubeconfig(paths: str, context: str, into: Any) -> None:
    merged: Any = KubeConfigMerger(paths).config
    await _Loader(config_dict=merged, active_context=context or None, config_base_path=None).load_and_set(into)


def names_server(paths: str, url: str) -> bool:
    merged: Any = KubeConfigMerger(paths).config
    cluster = merged["contexts"].get_with_name(merged["current-context"])["context"]["cluster"]
    return bool(merged["clusters"].get_with_name(cluster)["cluster"]["server"].rstrip("/") == url.rstrip("/"))
