# Writes zero_links.csv. Run it from the repository's root: Rscript tests/data/zero_links.R
library(pscl)
d <- read.csv("skzinb/datasets/nmes1988.csv")
rows <- list()
for (link in c("logit", "probit", "cloglog")) {
  fits <- list(
    hurdle = hurdle(visits ~ chronic + school + offset(log(age)), d, dist = "negbin", link = link,
                    control = hurdle.control(reltol = 1e-15)),
    zeroinfl = zeroinfl(visits ~ chronic + school + offset(log(age)) | chronic + offset(-age / 9), d, dist = "negbin",
                        link = link, control = zeroinfl.control(reltol = 1e-15))
  )
  for (model in names(fits)) {
    fit <- fits[[model]]
    names <- names(coef(fit))
    rows[[length(rows) + 1]] <- data.frame(
      model, link, part = ifelse(startsWith(names, "count"), "mean", "zero"), term = sub("^[a-z]+_", "", names),
      estimate = coef(fit), std_error = sqrt(diag(vcov(fit))), loglik = c(logLik(fit))
    )
  }
}
write.csv(do.call(rbind, rows), "tests/data/zero_links.csv", row.names = FALSE)
