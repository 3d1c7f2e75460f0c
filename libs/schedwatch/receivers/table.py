"""The table of receivers."""

from schedwatch.receivers.alertmanager import AlertmanagerSettings
from schedwatch.receivers.pagerduty import PagerDutySettings
from schedwatch.receivers.receiver import ReceiverSettings
from schedwatch.receivers.slack import SlackSettings
from schedwatch.receivers.terminal import TerminalSettings
from schedwatch.receivers.webhook import WebhookSettings

RECEIVERS: dict[str, type[ReceiverSettings]] = {
    "alertmanager": AlertmanagerSettings,
    "pagerduty": PagerDutySettings,
    "slack": SlackSettings,
    "terminal": TerminalSettings,
    "webhook": WebhookSettings,
}
