"""Jobs for the worker's tests, in a module that its process can import."""

import os
import time

from fpmscope.data.events import StageCode

SLEEP_S = 200


def send_messages(context, item):
    context.progress.report_progress(StageCode.RECONSTRUCTING, 0.5)
    context.send_item(item)
    return os.getpid()


def raise_error(context, error):
    raise error


def sleep_until_timeout(context, cooperative):
    context.progress.report_progress(StageCode.CALIBRATING, 0)
    (context.cancel.sleep if cooperative else time.sleep)(SLEEP_S)


def kill_process(context):
    os._exit(137)
