"""A client trains on its own road, and replies with its parameters and its rates."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from braking import task

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    client, clients = int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])
    difficulty, server_round = (client + 0.5) / clients, int(str(message.content["config"]["server-round"]))
    (policy,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    policy = task.train(policy, difficulty, seed=[1, server_round, client])
    # Flower's node ids change from run to run. With an id of its own, the client's place in each sum does not.
    metrics = MetricRecord({"client-id": client, **task.rates(policy, difficulty, seed=[2, server_round, client])})
    return Message(RecordDict({"arrays": ArrayRecord([policy]), "metrics": metrics}), reply_to=message)
