"""Trains the migrated example on the CPU, on a GPU, and on a GPU with OneEmbedding, and prints the metrics as JSON.

python train_everywhere.py MIGRATED_FOLDER [train.py's options]
"""

import json
import sys
import tempfile


def metrics(name, place):
    args, torch = example.parse_arguments(), example.torch
    graph = example.load_graph(args.data) if args.data else example.make_graph()
    args.cuda = place != "cpu"
    torch.manual_seed(args.seed)
    model = example.MODELS[name](len(graph.entities), len(graph.relations), args.dim, args.margin, args.norm)
    with tempfile.TemporaryDirectory() as folder:
        if place == "one_embedding":
            weight = model.entities.weight
            model.entities = torch.embedding.LargeEmbedding.from_pretrained(weight, path=folder, freeze=False)
        loss = example.train(model.cuda() if args.cuda else model, graph, args)
        if place == "one_embedding":
            with model.entities as table:
                assert table.plan.store == "device_mem"
                model.entities = torch.nn.Embedding.from_pretrained(table.to_dense()).cuda()
    return {"loss": loss, **example.evaluate(model.eval(), graph)}


if __name__ == "__main__":
    sys.path.insert(0, sys.argv.pop(1))
    import train as example

    places = ("cpu", "cuda", "one_embedding")
    print(json.dumps({name: {place: metrics(name, place) for place in places} for name in example.MODELS}))
