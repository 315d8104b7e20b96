"""From one seed, each layer must have PyTorch's weights, text, outputs, gradients and state."""

import pytest

from compat_tests.oracle import randn

SEQUENCE, IMAGE, VOLUME = (2, 4, 6), (2, 4, 6, 6), (2, 4, 4, 4, 4)
LAYERS = {
    SEQUENCE: """Linear(6,3) Linear(6,3,bias=False) LazyLinear(3) Identity(5) Flatten() Unflatten(2,(2,3))
        ReLU() ReLU6() ELU(0.5) CELU() SELU() SiLU() Mish() GELU() GELU('tanh') GLU() LeakyReLU(0.2)
        PReLU(4) RReLU() Hardtanh(-0.5,0.5) Hardswish() Hardsigmoid() Hardshrink() Softshrink()
        Softplus(2) Softsign() Tanhshrink() Threshold(0.1,3) Sigmoid() Tanh() LogSigmoid() Softmax(1)
        Softmin(-1) LogSoftmax(0) Dropout(0.3) Dropout1d() AlphaDropout() LayerNorm(6)
        LayerNorm((4,6),bias=False) RMSNorm(6) GroupNorm(2,4) BatchNorm1d(4) BatchNorm1d(4,momentum=None)
        LazyBatchNorm1d() InstanceNorm1d(4,affine=True,track_running_stats=True) LazyInstanceNorm1d()
        Conv1d(4,2,3,padding='same') Conv1d(4,2,2,padding='same',padding_mode='circular') LazyConv1d(2,3)
        ConvTranspose1d(4,2,3,2,output_padding=1) MaxPool1d(2) AvgPool1d(2) LPPool1d(2,2)
        AdaptiveAvgPool1d(4) AdaptiveMaxPool1d(4) ReflectionPad1d(2) CircularPad1d((1,2))
        ConstantPad1d(1,2.0) RNN(6,3,2,'relu') GRU(6,3,2,dropout=0.4,bidirectional=True)
        LSTM(6,3,2,batch_first=True,dropout=0.4) LSTM(6,3,bias=False,proj_size=2,bidirectional=True)
        TransformerEncoderLayer(6,2,8)
        TransformerEncoderLayer(6,2,8,0.2,'gelu',batch_first=True,norm_first=True)""",
    (3, 6): "RNNCell(6,3) GRUCell(6,3) LSTMCell(6,3,bias=False) LSTM(6,3)",
    IMAGE: """Conv2d(4,6,3,2,1,groups=2) Conv2d(4,2,(1,3),padding=1,padding_mode='reflect',bias=False)
        LazyConvTranspose2d(2,3) BatchNorm2d(4,affine=False) BatchNorm2d(4,track_running_stats=False)
        InstanceNorm2d(4) LocalResponseNorm(2) Dropout2d() FeatureAlphaDropout() MaxPool2d(3,2,1)
        AvgPool2d(2) AdaptiveAvgPool2d((None,2)) FractionalMaxPool2d(2,3) ZeroPad2d(1) ReplicationPad2d(1)
        PixelShuffle(2) PixelUnshuffle(2) ChannelShuffle(2) Upsample(scale_factor=2)
        UpsamplingBilinear2d(9) Unfold(2) Softmax2d()""",
    VOLUME: "Conv3d(4,2,2) ConvTranspose3d(4,2,2) BatchNorm3d(4) MaxPool3d(2) AdaptiveAvgPool3d(1) Dropout3d()",
}
CASES = [(shape, layer) for shape, layers in LAYERS.items() for layer in layers.split()]


def trained_once(layer, *inputs, **options):
    layer.to(inputs[0].device)
    output = layer(*inputs, **options)
    first = output[0] if isinstance(output, tuple) else output
    (first * first.detach().cos()).sum().backward(retain_graph=True)
    gradients = {name: parameter.grad.clone() for name, parameter in layer.named_parameters()}
    return output, gradients, dict(layer.state_dict()), repr(layer)


@pytest.mark.parametrize(("shape", "layer"), CASES, ids=[layer for _, layer in CASES])
def test_layer(same_as_torch, shape, layer):
    def run(torch, x):
        module = eval(layer, vars(torch.nn).copy())
        return trained_once(module, x), module.eval()(x.detach())

    same_as_torch(run, randn(*shape), grad=True, atol=1e-4)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"add_bias_kv": True, "add_zero_attn": True}, {"dropout": 0.3}, {"kdim": 4, "vdim": 4}]
)
def test_attention_with_masks(same_as_torch, options, need_weights):
    def run(torch, query, memory):
        memory = memory[..., : options.get("kdim", 6)]
        padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2], device=query.device)
        ahead = torch.ones(3, 5, dtype=torch.bool, device=query.device).triu(2)
        layer = torch.nn.MultiheadAttention(6, 2, batch_first=True, **options)
        return trained_once(layer, query, memory, memory, padding, need_weights, ahead)

    same_as_torch(run, randn(2, 3, 6), randn(2, 5, 6, seed=1), grad=True)


def test_transformer_trains_and_infers_with_padding(same_as_torch):
    def run(torch, source, target):
        model = torch.nn.Transformer(8, 2, 2, 1, 12, batch_first=True)
        padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2], device=source.device)
        ahead = model.generate_square_subsequent_mask(3, device=source.device)
        trained = trained_once(model, source, target, tgt_mask=ahead, src_key_padding_mask=padding)
        with torch.no_grad():
            return trained, model.eval().encoder(source, src_key_padding_mask=padding)

    same_as_torch(run, randn(2, 5, 8), randn(2, 3, 8, seed=1), atol=1e-4)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_packed_sequences(same_as_torch, kind):
    def run(torch, x, hidden):
        rnn = torch.nn.utils.rnn
        layer = getattr(torch.nn, kind)(3, 2, 2, bidirectional=True, dropout=0.2).to(x.device)
        packed = rnn.pack_padded_sequence(x, [2, 5, 2, 4], batch_first=True, enforce_sorted=False)
        output, final = layer(packed, (hidden, hidden * 2) if kind == "LSTM" else hidden)
        return packed, rnn.pad_packed_sequence(output, True, -1.0, 6), final

    same_as_torch(run, randn(4, 5, 3), randn(4, 4, 2, seed=1), grad=True)


def test_padding_and_packing_lists(same_as_torch):
    def run(torch, a, b):
        rnn = torch.nn.utils.rnn
        return (
            rnn.pad_sequence([a, b]),
            rnn.pad_sequence([b, a], True, 9, "left"),
            rnn.unpack_sequence(rnn.pack_sequence([a, b])),
        )

    same_as_torch(run, randn(3, 2), randn(1, 2), grad=True)


@pytest.mark.parametrize(
    "layer",
    [
        "Embedding(9,3,padding_idx=-1)",
        "Embedding(9,3,max_norm=1.0)",
        "EmbeddingBag(9,3,mode='max')",
        "EmbeddingBag(9,3,padding_idx=1)",
    ],
)
def test_embeddings(same_as_torch, device, layer):
    same_as_torch(
        lambda torch, ids: trained_once(eval(layer, vars(torch.nn).copy()), ids), (randn(2, 4) * 9).astype("int64") % 9
    )


def test_adaptive_softmax(same_as_torch):
    def run(torch, x):
        layer = torch.nn.AdaptiveLogSoftmaxWithLoss(16, 10, [3, 6], 2.0).to(x.device)
        return layer(x, torch.tensor([0, 4, 9, 7], device=x.device)), layer.log_prob(x), layer.predict(x)

    same_as_torch(run, randn(4, 16), grad=True)


def test_old_reduction_flags(same_as_torch):
    with pytest.warns(UserWarning):
        same_as_torch(
            lambda torch, x: [torch.nn.MSELoss(size_average=False)(x, x * 2), torch.nn.L1Loss(reduce=False)(x, -x)],
            randn(3),
        )


@pytest.mark.parametrize(
    "call",
    """uniform_(w,-2,3) normal_(w,1,2) trunc_normal_(w,std=0.02) trunc_normal_(w,0,1,-0.5,0.7)
    trunc_normal_(w,0,1,1,1.5) xavier_uniform_(w,2) xavier_normal_(w) kaiming_uniform_(w,0.1,'fan_out')
    kaiming_normal_(w,nonlinearity='relu') orthogonal_(w,2) orthogonal_(w[:,0,:2]) sparse_(w[0],0.5)
    eye_(w[1]) dirac_(w,2) constant_(w[:,1],3)""".split(),
)
def test_initialiser(same_as_torch, call):
    def run(torch):
        w = torch.nn.Parameter(torch.zeros(4, 6, 5))
        eval(call, {**vars(torch.nn.init), "w": w})
        return w, torch.rand(1)

    same_as_torch(run)


def test_truncated_normal_stays_within_its_bounds():
    import flowshim

    values = flowshim.nn.init.trunc_normal_(flowshim.empty(20000), 0.5, 2.0, -1.0, 1.0)
    assert -1 <= values.min() < -0.99 and 0.99 < values.max() <= 1


@pytest.mark.parametrize(
    "wrap",
    """weight_norm(m) weight_norm(m,dim=None) spectral_norm(m) remove_weight_norm(weight_norm(m))
    remove_spectral_norm(spectral_norm(m)) parametrizations.weight_norm(m,dim=1)
    parametrizations.spectral_norm(m) parametrizations.orthogonal(m)
    parametrizations.orthogonal(m,orthogonal_map='cayley')
    parametrize.remove_parametrizations(parametrizations.weight_norm(m),'weight')""".split(),
)
def test_reparametrized_layer(same_as_torch, wrap):
    def run(torch, x):
        layer = eval(wrap, {**vars(torch.nn.utils), "m": torch.nn.Linear(4, 3)}).to(x.device)
        return layer(x), trained_once(layer, x)

    same_as_torch(run, randn(2, 4), grad=True)


@pytest.mark.parametrize("bad", [0.5, float("inf"), float("nan")])
@pytest.mark.parametrize("order", [1, 2, "inf"])
def test_clipping_by_norm(same_as_torch, bad, order):
    def run(torch, a, b):
        a.grad, b.grad = a * 3, b.clone().index_fill_(0, torch.tensor([1], device=b.device), bad)
        return torch.nn.utils.clip_grad_norm_([a, b], 1.0, order), a.grad, b.grad

    same_as_torch(run, randn(2, 3), randn(4))


def test_utilities(same_as_torch):
    def run(torch, x):
        nn = torch.nn
        model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3)).to(x.device)
        model(x).pow(3).sum().backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.1)
        clipped = model[0].weight.grad.clone()
        nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(model.parameters()) * 2, model.parameters())
        nn.utils.skip_init(nn.Linear, 3, 3)
        swapped = nn.utils.stateless.functional_call(model.eval(), {"0.bias": x.new_ones(3)}, x)
        return clipped, nn.utils.fuse_conv_bn_eval(*model)(x), swapped, torch.rand(1)

    same_as_torch(run, randn(4, 2, 5))
