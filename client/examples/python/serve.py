"""Answer queries from a table that is replaced while this runs.

Each line of input is a row's id or key. The answer is the rows with the largest dot products.
Any number of these processes share one copy of the table.
"""

import argparse
import sys

import mvd


def answer(model: mvd.Table, query: str, k: int) -> str:
    scores, ids = mvd.top_k(model, model[int(query)], min(k, len(model)))
    return " ".join(f"{id}:{score:g}" for id, score in zip(ids, scores, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="its name, as given to mvd load")
    parser.add_argument("-k", type=int, default=5, help="rows in an answer (%(default)s)")
    options = parser.parse_args()

    model = mvd.connect().open(options.table, "pinned")
    for query in sys.stdin:
        model = model.latest()  # between queries, so that each is answered from one version
        try:
            print(answer(model, query.strip(), options.k), flush=True)
        except ValueError as error:
            print(f"error: {error}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except mvd.Error as error:
        sys.exit(f"serve: {error}")
