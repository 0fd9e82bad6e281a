# Writes r_results.json. Run it from this folder; it needs the survey and jsonlite packages.
suppressMessages(library(survey))
tight <- glm.control(epsilon = 1e-14, maxit = 100)
out <- list()

# A stratified cluster design laid over the epilepsy trial: clusters are numbered anew in each stratum.
epil <- transform(read.csv("epil.csv"), stratum = subject %% 6, psu = subject %/% 6 %% 4, w = age * period, any = seizures > 3)
epil$domain <- epil$w * (epil$base > 15 | epil$psu == 0)
survey_fit <- function(design, formula, family) {
  fit <- svyglm(formula, design, family = family, control = tight)
  list(coef = unname(coef(fit)), se = unname(SE(fit)), p = unname(summary(fit)$coefficients[, 4]))
}
full <- svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = epil)
out$survey <- list(
  poisson = survey_fit(full, seizures ~ lbase + trt, quasipoisson()),
  gaussian = survey_fit(full, seizures ~ lbase + trt, gaussian()),
  probit = survey_fit(full, any ~ lbase + trt, quasibinomial("probit")),
  rows = survey_fit(svydesign(~1, strata = ~stratum, weights = ~w, data = epil), seizures ~ lbase + trt, quasipoisson()),
  domain = survey_fit(subset(full, domain > 0), seizures ~ lbase + trt, quasipoisson())
)

flies <- read.csv("fruitfly.csv")
last <- function(table) as.list(unname(unlist(tail(table, 1))))
small <- glm(longevity ~ thorax, Gamma("log"), flies, control = tight)
large <- update(small, . ~ . + activity)
out$anova <- lapply(c(chi2 = "LRT", F = "F", score = "Rao"), function(test) tail(last(anova(small, large, test = test)), 1)[[1]])
linear <- lm(longevity ~ thorax + activity, flies, weights = activity_code)
out$weighted_lm <- list(
  loglik = as.numeric(logLik(linear)), r_squared = summary(linear)$r.squared,
  confidence = unname(predict(linear, flies[1:3, ], interval = "confidence")),
  prediction = unname(predict(linear, flies[1:3, ], interval = "prediction", weights = flies$activity_code[1:3])),
  drop1_p = drop1(linear, test = "Chisq")[-1, 5]
)
out$predict_se <- unname(predict(large, flies[1:3, ], type = "response", se.fit = TRUE)$se.fit)
out$poly <- unname(coef(lm(longevity ~ poly(thorax, 3), flies)))
links <- list(
  gaussian_log = gaussian("log"), gaussian_inverse = gaussian("inverse"), gaussian_sqrt = gaussian(make.link("sqrt")),
  gamma_identity = Gamma("identity"), gamma_sqrt = Gamma(make.link("sqrt")),
  inverse_gaussian_inverse_squared = inverse.gaussian()
)
out$links <- lapply(links, function(family) {
  fit <- glm(longevity ~ thorax + activity_code, family, flies, weights = activity_code, control = tight)
  list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), aic = AIC(fit), null_deviance = fit$null.deviance)
})
jsonlite::write_json(out, "r_results.json", digits = 12, auto_unbox = TRUE)
