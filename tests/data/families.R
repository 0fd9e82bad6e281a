# Writes families.json, with glmmTMB: Rscript families.R
library(glmmTMB)
sets <- sapply(c("biochemists", "dmft", "salamanders", "costs_simulated"), function(name) read.csv(paste0(name, ".csv")), simplify = FALSE)
sets$nmes1988 <- read.csv("../../skzinb/datasets/nmes1988.csv")
# The index counts eight molars.
sets$dmft$teeth <- 8
tmb <- function(data, response, distribution, estimator, ..., start = NULL) {
  params <- list(...)
  d <- sets[[data]]
  if (isTRUE(params$truncated)) d <- d[d[[response]] > 0, ]
  zero <- as.formula(paste("~", if (is.null(params$zero)) 0 else params$zero))
  scatter <- as.formula(paste("~", if (is.null(params$dispersion)) 1 else params$dispersion))
  left <- if (is.null(params$trials)) response else sprintf("cbind(%s, %s - %s)", response, params$trials, response)
  m <- do.call(glmmTMB, list(as.formula(paste(left, "~", params$mean)), d, distribution, zero, scatter, start = start))
  tables <- summary(m)$coefficients
  # glmmTMB's dispersion of a generalised Poisson is 1 + alpha, and that of its usual negative binomial 1 / alpha.
  dispersion <- switch(params$family, genpoisson = sigma(m) - 1, negbin = , betabinomial = 1 / sigma(m), poisson = 0,
                       gamma = sigma(m)^2, sigma(m))
  # Its dispersion part is the log of a precision in some families, and of a standard deviation in the Gaussian.
  factor <- switch(params$family, negbin = , betabinomial = , gamma = -1, gaussian = 2, 1)
  size <- if (is.null(params$trials)) 1 else d[[params$trials]][c(1, 50, 200)]
  list(data = data, response = response, estimator = estimator, params = params, loglik = -m$fit$objective,
       coef = unname(c(tables$cond[, 1], tables$zi[, 1], factor * tables$disp[, 1])),
       se = unname(c(tables$cond[, 2], tables$zi[, 2], abs(factor) * tables$disp[, 2])),
       dispersion = dispersion, predicted = size * unname(predict(m, type = "response")[c(1, 50, 200)]))
}
plain <- "CountGLMRegressor"
mixture <- "ZeroInflatedRegressor"
terms <- "fem + mar + kid5 + phd + ment"
teeth <- "dmft_begin + gender"
ill <- "health + chronic"
costs <- "age + insured"
groups <- "mined + (1 | site) + (1 | spp)"
out <- list(
  negbin1 = tmb("biochemists", "art", nbinom1, plain, family = "negbin1", mean = terms),
  genpoisson = tmb("biochemists", "art", genpois, plain, family = "genpoisson", mean = terms),
  compoisson = tmb("dmft", "dmft_end", compois, plain, family = "compoisson", mean = teeth),
  inflated_negbin1 = tmb("salamanders", "count", nbinom1, mixture, family = "negbin1", mean = "spp + mined", zero = "1"),
  inflated_genpoisson = tmb("salamanders", "count", genpois, mixture, family = "genpoisson", mean = "spp", zero = "mined"),
  # From its own start glmmTMB stops at -1250.39, below the zero-inflated Poisson that this model contains.
  inflated_compoisson = tmb("dmft", "dmft_end", compois, mixture, family = "compoisson", mean = teeth, zero = "dmft_begin", start = list(betazi = c(0, -2))),
  hurdle_negbin1 = tmb("biochemists", "art", truncated_nbinom1, "HurdleRegressor", family = "negbin1", mean = terms, zero = "ment"),
  hurdle_genpoisson = tmb("biochemists", "art", truncated_genpois, "HurdleRegressor", family = "genpoisson", mean = terms, zero = "ment"),
  hurdle_compoisson = tmb("dmft", "dmft_end", truncated_compois, "HurdleRegressor", family = "compoisson", mean = teeth, zero = "dmft_begin"),
  truncated_poisson = tmb("biochemists", "art", truncated_poisson, plain, family = "poisson", truncated = TRUE, mean = terms),
  truncated_negbin = tmb("biochemists", "art", truncated_nbinom2, plain, family = "negbin", truncated = TRUE, mean = terms),
  truncated_compoisson = tmb("dmft", "dmft_end", truncated_compois, plain, family = "compoisson", truncated = TRUE, mean = teeth),
  mixed_negbin1 = tmb("salamanders", "count", nbinom1, plain, family = "negbin1", mean = groups),
  mixed_genpoisson = tmb("salamanders", "count", genpois, plain, family = "genpoisson", mean = groups),
  inflated_negbin1_by_mining = tmb("salamanders", "count", nbinom1, mixture, family = "negbin1", mean = "spp + mined", zero = "mined"),
  truncated_visits = tmb("nmes1988", "visits", truncated_nbinom2, plain, family = "negbin", truncated = TRUE, mean = ill),
  hurdle_visits = tmb("nmes1988", "visits", truncated_nbinom1, "HurdleRegressor", family = "negbin1", mean = ill, zero = "chronic + insurance"),
  dispersion_negbin = tmb("nmes1988", "visits", nbinom2, plain, family = "negbin", mean = "health + chronic + gender", dispersion = "chronic + insurance"),
  dispersion_inflated = tmb("nmes1988", "visits", nbinom2, mixture, family = "negbin", mean = ill, zero = "chronic + insurance", dispersion = "gender + chronic"),
  dispersion_compoisson = tmb("dmft", "dmft_end", compois, plain, family = "compoisson", mean = teeth, dispersion = "dmft_begin"),
  dispersion_gaussian = tmb("dmft", "dmft_end", gaussian, "GLMRegressor", family = "gaussian", mean = teeth, dispersion = "dmft_begin"),
  dispersion_tweedie = tmb("costs_simulated", "cost", tweedie, "GLMRegressor", family = "tweedie", mean = costs, dispersion = "insured"),
  mixed_dispersion_negbin1 = tmb("salamanders", "count", nbinom1, plain, family = "negbin1", mean = "mined + (1 | site) + (1 | spp)", dispersion = "doy"),
  mixed_dispersion_effects = tmb("salamanders", "count", nbinom2, plain, family = "negbin", mean = "mined + (1 | spp)", dispersion = "mined + (1 | site)"),
  betabinomial = tmb("dmft", "dmft_end", betabinomial, "GLMRegressor", family = "betabinomial", trials = "teeth", mean = teeth),
  inflated_binomial = tmb("dmft", "dmft_end", binomial, mixture, family = "binomial", trials = "teeth", mean = teeth, zero = "dmft_begin"),
  inflated_betabinomial = tmb("dmft", "dmft_end", betabinomial, mixture, family = "betabinomial", trials = "teeth", mean = "gender", zero = "dmft_begin"),
  mixed_betabinomial = tmb("dmft", "dmft_end", betabinomial, "GLMRegressor", family = "betabinomial", trials = "teeth", mean = "dmft_begin + (1 | treatment) + (1 | treatment:gender)"),
  tweedie = tmb("costs_simulated", "cost", tweedie, "GLMRegressor", family = "tweedie", mean = costs),
  two_part_gamma = tmb("costs_simulated", "cost", ziGamma("log"), "HurdleRegressor", family = "gamma", mean = costs, zero = costs),
  mixed_tweedie = tmb("costs_simulated", "cost", tweedie, "GLMRegressor", family = "tweedie", mean = "insured + (1 | age) + (1 | age:insured)")
)
jsonlite::write_json(out, "families.json", auto_unbox = TRUE, digits = 10)
