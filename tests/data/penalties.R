# Writes penalties.json, with R's glmnet and mgcv: Rscript penalties.R
library(glmnet)
library(mgcv)
d <- read.csv("biochemists.csv")
i <- seq_len(nrow(d)) - 1
d <- transform(d, w = 1 + i %% 3, years = 1 + (i %% 5) / 4, any = 1 * (art > 0))
x <- model.matrix(~ fem + mar + kid5 + phd + ment + phd:ment + I(ment^2), d)[, -1]
lasso <- list()
for (family in c("poisson", "binomial", "gaussian")) for (share in c(1, 0.4, 0)) for (lam in c(0.05, 0.004)) {
  fit <- glmnet(x, if (family == "binomial") d$any else d$art, family, weights = d$w, alpha = share, lambda = lam,
                offset = if (family == "poisson") log(d$years), thresh = 1e-18, maxit = 1e7)
  lasso[[length(lasso) + 1]] <- list(family = family, l1_ratio = share, lam = lam, params = as.numeric(coef(fit)))
}

set.seed(1)
s <- data.frame(x = round(runif(600), 3), z = round(runif(600), 3), g = gl(2, 1, 600, c("a", "b")))
s$y <- with(s, rpois(600, exp(1 + sin(3 * x) * cos(2 * pi * z) * ifelse(g == "a", 0.8, 0.4))))
open <- seq(-0.75, 1.75, 0.25)
models <- list(
  plain = list(y ~ te(x, z, bs = "ps", k = 7, np = FALSE), list(x = open, z = open)),
  by = list(y ~ g + te(x, z, by = g, bs = "ps", k = 7, np = FALSE), list(x = open, z = open)),
  cyclic = list(y ~ te(x, z, bs = c("ps", "cp"), k = c(7, 4), np = FALSE), list(x = open, z = 0:4 / 4)),
  weak = list(y ~ s(x, bs = "ps", k = 7) + s(z, bs = "ps", k = 7), list(x = open, z = open))
)
surfaces <- lapply(models, function(model) {
  fit <- gam(model[[1]], poisson, s, knots = model[[2]], method = "REML")
  c(lapply(predict(fit, s[1:60, ], se.fit = TRUE), as.numeric), list(tests = unname(summary(fit)$s.table)))
})
jsonlite::write_json(list(lasso = lasso, rows = as.list(s), surfaces = surfaces), "penalties.json", auto_unbox = TRUE, digits = 8)
