# Writes formulas.json, R's terms of some random formulas: Rscript formulas.R
set.seed(15)
d <- data.frame(a = 1, b = 1, c = 1, e = 1)
product <- function(depth) {
  if (depth == 0 || runif(1) < 0.3) return(sample(c("a", "b", "c", "e", "`a`", "log(b)", "."), 1))
  if (runif(1) < 0.2) return(sprintf("(%s)^%d", total(depth - 1), sample(2:3, 1)))
  sprintf("%s%s(%s)", product(depth - 1), sample(c(":", "*", "/", " %in% "), 1), total(depth - 1))
}
total <- function(depth) {
  rest <- replicate(sample(0:2, 1), paste(sample(c("+", "+", "-"), 1), sample(c(product(depth), 0, 1), 1, prob = c(8, 1, 1))))
  paste(c(product(depth), unlist(rest)), collapse = " ")
}
out <- lapply(unique(replicate(150, total(2))), function(text) {
  found <- suppressWarnings(terms(as.formula(paste("~", text)), data = d))
  list(formula = jsonlite::unbox(text), terms = c(rep("1", attr(found, "intercept")), attr(found, "term.labels")))
})
writeLines(jsonlite::toJSON(out), "formulas.json")
