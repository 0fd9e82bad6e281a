# Writes surveys.json, with R's survey package: Rscript surveys.R
library(survey)
d <- read.csv("biochemists.csv")
i <- seq_len(nrow(d)) - 1
d <- transform(d, stratum = i %% 9, psu = (i %/% 9) %% (2 + i %% 9 %% 3), w = 20 + 15 * (i %% 7) + 30 * (ment > 5))
d <- transform(d, size = 5 + stratum, share = 0.1 + stratum / 20, lone = ifelse(stratum < 2, 0, psu))
d$inside <- d$kid5 < 2 & !(d$stratum == 4 & d$psu == 1) & d$stratum != 8
designs <- list(
  weights = svydesign(~1, weights = ~w, data = d),
  strata = svydesign(~1, strata = ~stratum, weights = ~w, fpc = ~share, data = d),
  clusters = svydesign(~ I(10 * stratum + psu), weights = ~w, data = d),
  nested = svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = d),
  finite = svydesign(~psu, strata = ~stratum, weights = ~w, fpc = ~size, nest = TRUE, data = d)
)
lonely <- c("adjust", "average", "certainty", "remove")
designs[lonely] <- list(svydesign(~lone, strata = ~stratum, weights = ~w, nest = TRUE, data = d))
out <- list()
for (name in names(designs)) for (rows in c("all", "inside")) {
  options(survey.lonely.psu = if (name %in% lonely) name else "fail")
  design <- if (rows == "all") designs[[name]] else subset(designs[[name]], inside)
  fit <- svyglm(art ~ fem + ment, design, family = quasipoisson, epsilon = 1e-12)
  by <- svyby(~art, ~fem, design, svymean, covmat = TRUE)
  mean <- svymean(~art, design)
  linear <- svyglm(art ~ fem + ment, design)
  w <- linear$prior.weights
  out[[paste(name, rows)]] <- list(
    se = unname(SE(fit)), df = degf(design), mean = unname(c(coef(mean), SE(mean))), by = unname(c(coef(by), SE(by))),
    gaussian = c(
      loglik = -sum(w) / 2 * (log(2 * pi * weighted.mean(residuals(linear, "response")^2, w)) + 1),
      effects = sum(diag(solve(linear$naive.cov * weighted.mean(residuals(linear, "response")^2, w), vcov(linear))))
    )
  )
}
writeLines(jsonlite::toJSON(out, digits = 10, auto_unbox = TRUE, pretty = TRUE), "surveys.json")
