def test_pipes_chain_by_methods(same_as_torch):
    def run(torch):
        data = torch.utils.data

        @data.functional_datapipe("each_twice")
        class Twice(data.IterDataPipe):
            def __init__(self, source):
                self.source = source

            def __iter__(self):
                return (item for item in self.source for _ in range(2))

        source = data.datapipes.iter.IterableWrapper([-1, 0, 2, -3])
        batches = source.filter(bool).map(abs).each_twice().batch(4)
        del data.IterDataPipe.functions["each_twice"]
        loaded = list(data.DataLoader(source.map(abs).batch(3).map(torch.tensor), None))
        return [*map(list, batches)], loaded, len(source.batch(3)), len(source.batch(3, True))

    same_as_torch(run)
