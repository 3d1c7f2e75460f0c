"""The table of receivers."""

from schedwatch.notify.receiver import ReceiverSettings
from schedwatch.notify.receivers.slack import SlackSettings
from schedwatch.notify.receivers.terminal import TerminalSettings
from schedwatch.notify.receivers.webhook import WebhookSettings

RECEIVERS: dict[str, type[ReceiverSettings]] = {
    "slack": SlackSettings,
    "terminal": TerminalSettings,
    "webhook": WebhookSettings,
}
