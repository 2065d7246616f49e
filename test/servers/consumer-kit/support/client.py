"""Another client. Usage: client.py URL publish EXCHANGE | client.py URL reject QUEUE"""
import datetime
import decimal
import sys

import pika

url, action, name = sys.argv[1:]
connection = pika.BlockingConnection(pika.URLParameters(url))
channel = connection.channel()
channel.confirm_delivery()


def publish(body, **properties):
    try:
        channel.basic_publish(name, "go", body, pika.BasicProperties(delivery_mode=2, **properties), mandatory=True)
        print("ack")
    except pika.exceptions.NackError:
        print("nack")


if action == "publish":
    headers = {
        "text": "Zoë",
        "flag": True,
        "nothing": None,
        "negative": -5,
        "long": 2**40,
        "price": decimal.Decimal("12.34"),
        "at": datetime.datetime(2024, 1, 2, 3, 4, 5),
        "raw": b"\xff\x00",
        "nested": {"list": [1, "two"]},
    }
    publish('{"id": 9007199254740993}', message_id="rich", headers=headers)
    publish('{"id": 9007199254740993}', message_id="again")
    for _ in range(2):
        publish('{"id": 9007199254740992}', headers={"x-deduplication-header": "pika-1"})
    publish("{}", message_id="keyless")
else:
    method, _, _ = channel.basic_get(name)
    channel.basic_reject(method.delivery_tag, requeue=False)
connection.close()
