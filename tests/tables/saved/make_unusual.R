# Writes user_missing.*, nested.rds and workspace.RData. Run it in this folder; it needs haven.
library(haven)
set.seed(1)
n <- 80
plain <- data.frame(dose = round(runif(n), 2), y = rbinom(n, 1, 0.5))

d <- plain
d$health <- labelled_spss(sample(c(1, 2, 3, 4, NA), n, TRUE), c(poor = 1, fair = 2, good = 3, other = 4), na_values = 4)
d$hours <- labelled_spss(sample(c(1:12, 41:43, 0), n, TRUE), na_values = 0, na_range = c(41, Inf))
d$town <- labelled_spss(sample(c("a", "b", "x"), n, TRUE), na_values = "x")
write_sav(d, "user_missing.sav")
d <- read_sav("user_missing.sav", user_na = TRUE)
d$whole <- labelled_spss(as.integer(unclass(d$health)), na_values = 4L)
saveRDS(d, "user_missing.rds")

d <- plain
d$seen <- as.POSIXlt(as.POSIXct("2024-01-01", tz = "UTC") + 3600 * (1:n))
d$inner <- data.frame(p = 1:n, q = n:1)
saveRDS(d[c("seen", "dose", "inner", "y")], "nested.rds")

double <- compiler::cmpfun(function(x) 2 * x)
save(plain, double, file = "workspace.RData")
