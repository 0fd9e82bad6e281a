# Writes mixed.json, with glmmTMB, lme4 and lmerTest: Rscript mixed.R
library(glmmTMB)
library(lmerTest)
sets <- sapply(c("grouseticks", "epil", "salamanders"), function(name) read.csv(paste0(name, ".csv")), simplify = FALSE)
sets$cd4 <- read.csv("../../skzinb/datasets/cd4.csv")
rows <- c(1, 50, 200)
variances <- function(blocks) list(
  sds = unlist(lapply(blocks, attr, "stddev"), use.names = FALSE),
  correlations = as.numeric(unlist(lapply(blocks, function(b) attr(b, "correlation")[lower.tri(b)])))
)
tmb <- function(data, response, distribution, estimator, ..., r = list()) {
  params <- list(...)
  formula <- as.formula(paste(if (is.null(r$y)) response else r$y, "~", params$mean, r$extra))
  zero <- as.formula(paste("~", if (is.null(params$zero)) 0 else params$zero))
  d <- sets[[data]]
  d$w <- if (is.null(params$weights)) 1 else d[[params$weights]]
  m <- do.call(glmmTMB, list(formula, d, distribution, zero, weights = quote(w)))
  tables <- summary(m)$coefficients
  predicted <- predict(m, type = "response", se.fit = TRUE)
  effects <- as.data.frame(ranef(m))
  c(list(data = data, response = response, estimator = estimator, params = params, loglik = -m$fit$objective,
         coef = unname(c(tables$cond[, 1], tables$zi[, 1])), se = unname(c(tables$cond[, 2], tables$zi[, 2])),
         predicted = unname(predicted$fit[rows]), predicted_se = unname(predicted$se.fit[rows]),
         effect_range = range(effects$condval), error_range = range(effects$condsd)),
    variances(c(VarCorr(m)$cond, VarCorr(m)$zi)))
}
linear <- function(data, response, mean, method = "reml", weights = NULL) {
  d <- sets[[data]]
  control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11))
  m <- do.call(lmer, list(as.formula(paste(response, "~", mean)), d, method == "reml", control, weights = if (!is.null(weights)) d[[weights]]))
  table <- coef(summary(m))
  params <- c(list(mean = mean, variance_components = method), if (!is.null(weights)) list(weights = weights))
  c(list(data = data, response = response, estimator = "GLMRegressor", params = params, loglik = c(logLik(m)),
         coef = unname(table[, 1]), se = unname(table[, 2]), df = unname(table[, 3]), sigma = sigma(m),
         aic = AIC(refitML(m)), predicted = unname(fitted(m)[rows]), leverage = unname(hatvalues(m)[rows])),
    variances(VarCorr(m)))
}
count <- "CountGLMRegressor"
out <- list(
  nested = tmb("grouseticks", "ticks", nbinom2, count, mean = "year + height + (1 | location/brood)"),
  three_terms = tmb("grouseticks", "ticks", poisson, count, family = "poisson", mean = "year + height + (1 | location) + (1 | brood) + (1 | chick)"),
  slope = tmb("epil", "seizures", poisson, count, family = "poisson", mean = "lbase + trt + period + (1 + period | subject)"),
  independent_slope = tmb("epil", "seizures", poisson, count, family = "poisson", mean = "lbase + trt + v4 + (1 + v4 || subject)"),
  exposure = tmb("epil", "seizures", poisson, count, family = "poisson", mean = "trt + (period | subject)", exposure = "base", r = list(extra = "+ offset(log(base))")),
  crossed = tmb("salamanders", "count", nbinom2, count, mean = "mined + (1 | site) + (1 | spp)"),
  weighted = tmb("salamanders", "count", nbinom2, count, mean = "mined + (1 | site) + (1 | spp) + (1 | site:spp)", weights = "sample"),
  crossed_slope = tmb("salamanders", "count", poisson, count, family = "poisson", mean = "mined + (1 | site) + (1 + mined | spp)"),
  both_parts = tmb("salamanders", "count", poisson, "ZeroInflatedRegressor", family = "poisson", mean = "spp + mined + (1 | site)", zero = "mined + (1 | site)"),
  hurdle = tmb("salamanders", "count", truncated_nbinom2, "HurdleRegressor", mean = "mined + (1 | spp)", zero = "mined + (1 | site) + (1 | spp)"),
  probit = tmb("salamanders", "count > 0", binomial("probit"), "GLMRegressor", family = "binomial", link = "probit", mean = "mined + (1 | site) + (1 | spp)"),
  gamma = tmb("cd4", "cd4 + 1", Gamma("log"), "GLMRegressor", family = "gamma", link = "log", mean = "time + smoke + (1 + time | id)"),
  gamma_inverse = tmb("cd4", "(cd4 + 50) / 100", Gamma("inverse"), "GLMRegressor", family = "gamma", mean = "time + (1 | id)"),
  gaussian_log = tmb("cd4", "cd4 + 1", gaussian("log"), "GLMRegressor", link = "log", mean = "time + (1 + time | id)"),
  reml_intercept = linear("cd4", "cd4", "time + smoke + precd4 + (1 | id)"),
  reml_slope = linear("cd4", "cd4", "time * smoke + (1 + time | id)"),
  ml_slope = linear("cd4", "cd4", "time * smoke + (1 + time | id)", "ml"),
  reml_three_columns = linear("cd4", "cd4", "time + (1 + time + I(time^2) | id)"),
  reml_weighted = linear("salamanders", "wtemp", "mined + doy + (1 | site) + (1 | spp:mined) + (0 + doy | site)", weights = "sample"),
  reml_crossed = linear("salamanders", "count", "mined + cover + (1 | site) + (1 | spp)"),
  reml_nested = linear("grouseticks", "ticks", "year + height + (1 | location/brood)")
)
m <- lmer(cd4 ~ time * smoke + (1 + time | id), sets$cd4, REML = FALSE)
out$ml_slope$profile <- unname(confint(m, oldNames = FALSE, devtol = 1e-6))
jsonlite::write_json(out, "mixed.json", auto_unbox = TRUE, digits = 10)
