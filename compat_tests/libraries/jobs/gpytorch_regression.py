# needs: gpytorch==1.15.2
"""Fits an exact and a variational Gaussian process, and predicts."""

import gpytorch
import torch

torch.manual_seed(0)
x = torch.linspace(0, 1, 40)
y = torch.sin(6 * x) + 0.2 * torch.randn(40)


class Exact(gpytorch.models.ExactGP):
    def __init__(self, likelihood):
        super().__init__(x, y, likelihood)
        self.mean = gpytorch.means.ConstantMean()
        prior = gpytorch.priors.GammaPrior(3.0, 6.0)
        kernel = gpytorch.kernels.MaternKernel(lengthscale_prior=prior) + gpytorch.kernels.RBFKernel()
        self.kernel = gpytorch.kernels.ScaleKernel(kernel)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


class Variational(gpytorch.models.ApproximateGP):
    def __init__(self):
        belief = gpytorch.variational.CholeskyVariationalDistribution(8)
        super().__init__(gpytorch.variational.VariationalStrategy(self, x[::5], belief))
        self.mean, self.kernel = gpytorch.means.ZeroMean(), gpytorch.kernels.RBFKernel()

    forward = Exact.forward


def train(model, objective, targets):
    optimizer = torch.optim.Adam(objective.parameters(), 0.1)
    for _ in range(8):
        optimizer.zero_grad()
        loss = -objective(model(x), targets)
        loss.backward()
        optimizer.step()
    return loss.item()


noise, coin = gpytorch.likelihoods.GaussianLikelihood(), gpytorch.likelihoods.BernoulliLikelihood()
exact, classifier = Exact(noise), Variational()
result = [train(exact, gpytorch.mlls.ExactMarginalLogLikelihood(noise, exact), y)]
with gpytorch.settings.max_cholesky_size(0), gpytorch.settings.cg_tolerance(1e-4):  # conjugate gradients and Lanczos
    result.append(gpytorch.mlls.ExactMarginalLogLikelihood(noise, exact)(exact(x), y).item())
result.append(train(classifier, gpytorch.mlls.VariationalELBO(coin, classifier, 40), (y > 0).float()))
with torch.no_grad(), gpytorch.settings.fast_pred_var():
    predicted = noise.eval()(exact.eval()(torch.tensor([0.15, 0.7])))
    result += predicted.mean.tolist() + predicted.variance.tolist() + predicted.sample().tolist()
print("result:", result)
