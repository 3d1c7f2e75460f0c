"""The table of receivers."""

from schedwatch.notify.receiver import ReceiverSettings
from schedwatch.notify.receivers.alertmanager import AlertmanagerSettings
from schedwatch.notify.receivers.pagerduty import PagerDutySettings
from schedwatch.notify.receivers.slack import SlackSettings
from schedwatch.notify.receivers.terminal import TerminalSettings
from schedwatch.notify.receivers.webhook import WebhookSettings

RECEIVERS: dict[str, type[ReceiverSettings]] = {
    "alertmanager": AlertmanagerSettings,
    "pagerduty": PagerDutySettings,
    "slack": SlackSettings,
    "terminal": TerminalSettings,
    "webhook": WebhookSettings,
}
