// The pointwise parts of LSTM and GRU cells. A row of gates holds one block of `width` for each gate.
#include "../twin.h"

namespace simulator {
namespace {

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// One element of the hidden state.
struct Unit {
  int64_t index, width;

  int64_t at(int gate, int gates) const { return (index / width * gates + gate) * width + index % width; }
};

// The product of one side, "input" or "hidden", and its bias.
struct Side {
  Side(Call& call, const std::string& name, int gates)
      : product(call.array(name + "_gates")), bias(call.array(name + "_bias")), gates(gates) {}
  float operator()(Unit unit, int gate) const {
    float shift = bias ? bias.get<float>(gate * unit.width + unit.index % unit.width) : 0;
    return product.get<float>(unit.at(gate, gates)) + shift;
  }

  Array product, bias;
  int gates;
};

// The kernels reduce over the first dimension alone, so a batch of more dimensions writes beyond the result.
void sum_rows(const Array& rows, const Array& sums) {
  for (int64_t column = 0, width = rows.size_from(1); sums && column < width; ++column) {
    double sum = 0;
    for (int64_t at = column; at < rows.size; at += width) sum += rows.get(at);
    sums.set(column, sum);
  }
}

void lstm(Call& call) {
  Side input(call, "input", 4), hidden(call, "hidden", 4);
  Array cx = call.array("cx"), hy = call.array("hy"), cy = call.array("cy"), saved = call.array("workspace");
  for (Unit unit{0, cx.shape.back()}; unit.index < cx.size; ++unit.index) {
    float gates[4];
    for (int gate = 0; gate < 4; ++gate) {
      float sum = input(unit, gate) + hidden(unit, gate);
      saved.set(unit.at(gate, 4), gates[gate] = gate == 2 ? std::tanh(sum) : sigmoid(sum));
    }
    auto [admit, keep, candidate, emit] = gates;
    float cell = keep * cx.get<float>(unit.index) + admit * candidate;
    cy.set(unit.index, cell), hy.set(unit.index, emit * std::tanh(cell));
  }
}

void lstm_grad(Call& call) {
  Array cx = call.array("cx"), cy = call.array("cy"), saved = call.array("workspace");
  Array dhy = call.array("grad_hy"), dcy = call.array("grad_cy");
  Array dgates = call.array("grad_gates"), dcx = call.array("grad_cx");
  for (Unit unit{0, cx.shape.back()}; unit.index < cx.size; ++unit.index) {
    auto gate = [&](int which) { return saved.get<float>(unit.at(which, 4)); };
    float admit = gate(0), keep = gate(1), candidate = gate(2), emit = gate(3);
    float squashed = std::tanh(cy.get<float>(unit.index)), dh = dhy.get<float>(unit.index);
    float dcell = dh * emit * (1 - squashed * squashed) + dcy.get<float>(unit.index);
    dgates.set(unit.at(0, 4), dcell * candidate * (1 - admit) * admit);
    dgates.set(unit.at(1, 4), dcell * cx.get<float>(unit.index) * (1 - keep) * keep);
    dgates.set(unit.at(2, 4), dcell * admit * (1 - candidate * candidate));
    dgates.set(unit.at(3, 4), dh * squashed * (1 - emit) * emit);
    if (dcx) dcx.set(unit.index, dcell * keep);
  }
  sum_rows(dgates, call.array("grad_bias"));
}

void gru(Call& call) {
  Side input(call, "input", 3), hidden(call, "hidden", 3);
  Array hx = call.array("hx"), hy = call.array("hy"), saved = call.array("workspace");
  for (Unit unit{0, hx.shape.back()}; unit.index < hx.size; ++unit.index) {
    float reset = sigmoid(input(unit, 0) + hidden(unit, 0)), keep = sigmoid(input(unit, 1) + hidden(unit, 1));
    float candidate = std::tanh(input(unit, 2) + reset * hidden(unit, 2)), before = hx.get<float>(unit.index);
    hy.set(unit.index, candidate + keep * (before - candidate));
    int slot = 0;
    for (float value : {reset, keep, candidate, before, hidden(unit, 2)}) saved.set(unit.at(slot++, 5), value);
  }
}

void gru_grad(Call& call) {
  Array dhy = call.array("grad_hy"), saved = call.array("workspace"), dhx = call.array("grad_hx");
  Array dinput = call.array("grad_input_gates"), dhidden = call.array("grad_hidden_gates");
  for (Unit unit{0, dhy.shape.back()}; unit.index < dhy.size; ++unit.index) {
    auto slot = [&](int which) { return saved.get<float>(unit.at(which, 5)); };
    float reset = slot(0), keep = slot(1), candidate = slot(2), before = slot(3), recurrent = slot(4);
    float dh = dhy.get<float>(unit.index), dcandidate = dh * (1 - keep) * (1 - candidate * candidate);
    for (const Array* side : {&dinput, &dhidden}) {
      side->set(unit.at(0, 3), dcandidate * recurrent * (1 - reset) * reset);
      side->set(unit.at(1, 3), dh * (before - candidate) * (1 - keep) * keep);
    }
    dinput.set(unit.at(2, 3), dcandidate), dhidden.set(unit.at(2, 3), dcandidate * reset);
    if (dhx) dhx.set(unit.index, dh * keep);
  }
  sum_rows(dinput, call.array("grad_input_bias")), sum_rows(dhidden, call.array("grad_hidden_bias"));
}

const Twin twins[] = {
    {"fused_lstm_cell", lstm},
    {"fused_lstm_cell_grad", lstm_grad},
    {"fused_gru_cell", gru},
    {"fused_gru_cell_grad", gru_grad},
};

}  // namespace
}  // namespace simulator
