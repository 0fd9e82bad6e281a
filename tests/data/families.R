# Writes families.json, with glmmTMB: Rscript families.R
library(glmmTMB)
sets <- sapply(c("biochemists", "dmft", "salamanders"), function(name) read.csv(paste0(name, ".csv")), simplify = FALSE)
tmb <- function(data, response, distribution, estimator, ..., start = NULL) {
  params <- list(...)
  d <- sets[[data]]
  if (isTRUE(params$truncated)) d <- d[d[[response]] > 0, ]
  zero <- as.formula(paste("~", if (is.null(params$zero)) 0 else params$zero))
  m <- do.call(glmmTMB, list(as.formula(paste(response, "~", params$mean)), d, distribution, zero, start = start))
  tables <- summary(m)$coefficients
  # glmmTMB's dispersion of a generalised Poisson is 1 + alpha, and that of its usual negative binomial 1 / alpha.
  dispersion <- switch(params$family, genpoisson = sigma(m) - 1, negbin = 1 / sigma(m), poisson = 0, sigma(m))
  list(data = data, response = response, estimator = estimator, params = params, loglik = -m$fit$objective,
       coef = unname(c(tables$cond[, 1], tables$zi[, 1])), se = unname(c(tables$cond[, 2], tables$zi[, 2])),
       dispersion = dispersion, predicted = unname(predict(m, type = "response")[c(1, 50, 200)]))
}
plain <- "CountGLMRegressor"
mixture <- "ZeroInflatedRegressor"
terms <- "fem + mar + kid5 + phd + ment"
teeth <- "dmft_begin + gender"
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
  mixed_genpoisson = tmb("salamanders", "count", genpois, plain, family = "genpoisson", mean = groups)
)
jsonlite::write_json(out, "families.json", auto_unbox = TRUE, digits = 10)
