# Writes declared.rds and repeated_name.RData. Run it in this folder; it needs haven.
library(haven)
set.seed(2)
n <- 90
d <- data.frame(dose = round(runif(n), 2), y = rbinom(n, 1, 0.5))
d$grade <- addNA(factor(sample(c("low", "mid", "high", NA), n, TRUE), c("low", "mid", "high")))
d$sex <- labelled(sample(c("M", "F"), n, TRUE), c(Male = "M", Female = "F"))
d$town <- sample(c("Köln", "Zürich"), n, TRUE)
Encoding(d$town) <- "unknown"
saveRDS(d, "declared.rds", compress = FALSE)

twice <- data.frame(dose = d$dose, age = 1:n, dose = rev(d$dose), y = d$y, check.names = FALSE)
save(twice, file = "repeated_name.RData")
