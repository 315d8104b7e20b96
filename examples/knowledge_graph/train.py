"""Trains TransE or TransH on a knowledge graph, and ranks its test triples."""

import argparse
import json
import sys
from pathlib import Path

import torch
import torch.optim as optim
from evaluate import evaluate
from models import TransE, TransH
from torch.autograd import Variable
from tqdm import trange
from triples import DataError, Graph, load_graph, make_graph

MODELS = {"transe": TransE, "transh": TransH}
OPTIMIZERS = {"sgd": optim.SGD, "adam": optim.Adam, "adagrad": optim.Adagrad}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder of train, valid and test triples")
    parser.add_argument("--model", type=str.lower, choices=MODELS, default="transe", help="what to train")
    parser.add_argument("--dim", type=int, default=50, help="of each embedding")
    parser.add_argument("--norm", type=int, choices=(1, 2), default=2, help="L1 or L2 distance")
    parser.add_argument("--margin", type=float, default=0.2, help="between true and corrupted triples")
    parser.add_argument("--negatives", type=int, default=4, help="corrupted triples for each true one")
    parser.add_argument("--optimizer", type=str.lower, choices=OPTIMIZERS, default="adam", help="how to update")
    parser.add_argument("--lr", type=float, default=0.01, help="learning rate")
    parser.add_argument("--epochs", type=int, default=60, help="passes over the training triples")
    parser.add_argument("--batch-size", type=int, default=512, help="true triples in a step")
    parser.add_argument("--seed", type=int, default=0, help="for weights, order and corruption")
    parser.add_argument("--cuda", action="store_true", help="train on the GPU")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the trained weights")
    parser.add_argument("--results", type=Path, metavar="FILE", help="write the results as JSON")
    args = parser.parse_args()
    for name in ("dim", "negatives", "epochs", "batch_size", "lr"):
        if not getattr(args, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    for path in filter(None, (args.save, args.results)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} to write {path.name} in")
    if args.cuda and not torch.cuda.is_available():
        parser.error("--cuda: no GPU can be used here")
    return args


def corrupt(triples: torch.Tensor, entities: int, copies: int) -> torch.Tensor:
    """Copies of the triples, each with a random head or a random tail."""
    heads, relations, tails = triples.repeat(copies, 1).unbind(1)
    others = torch.randint(entities, heads.size())
    on_head = torch.rand(heads.size()) < 0.5
    return torch.stack([torch.where(on_head, others, heads), relations, torch.where(on_head, tails, others)], dim=1)


def train(model: TransE, graph: Graph, args: argparse.Namespace) -> float:
    optimizer = OPTIMIZERS[args.optimizer](model.parameters(), lr=args.lr)
    triples = torch.from_numpy(graph.train)
    progress = trange(args.epochs, desc="training", unit="epoch", mininterval=0.1 if sys.stderr.isatty() else 30)
    for _ in progress:
        total = 0.0
        for positive in triples[torch.randperm(len(triples))].split(args.batch_size):
            negative = corrupt(positive, len(graph.entities), args.negatives)
            if args.cuda:
                positive, negative = positive.cuda(), negative.cuda()
            loss = model(Variable(positive), Variable(negative))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.data.item() * len(positive)
        progress.set_postfix(loss=f"{total / len(triples):.4f}", refresh=False)
    return total / len(triples)


def main() -> None:
    args = parse_arguments()
    try:
        graph = load_graph(args.data) if args.data else make_graph()
    except DataError as error:
        sys.exit(f"error: {error}")
    print(f"{len(graph.entities)} entities, {len(graph.relations)} relations, {len(graph.train)} training triples")

    torch.manual_seed(args.seed)
    torch.cuda.manual_seed_all(args.seed)
    model = MODELS[args.model](len(graph.entities), len(graph.relations), args.dim, args.margin, args.norm)
    if args.cuda:
        model.cuda()
    loss = train(model, graph, args)
    if args.save:
        torch.save(model.state_dict(), args.save)
    model.eval()
    results = {"loss": loss, **evaluate(model, graph)}
    print("  ".join(f"{name} {value:.4f}" for name, value in results.items()))
    if args.results:
        args.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
