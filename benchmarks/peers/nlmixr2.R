# sparse-vancomycin.toml by FOCEI: point estimates, with no standard errors and no tables.
suppressMessages(library(nlmixr2))
paths <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::fromJSON(paths[1])
events <- as.data.frame(job$events)
# linCmt() takes a covariate from the end of each interval, so each value moves down one row.
events$CRCL <- ave(events$CRCL, events$ID, FUN = function(x) c(x[1], head(x, -1)))

vancomycin <- function() {
  ini({
    log_cl <- log(4.5)
    log_v1 <- log(45)
    log_v2 <- log(40)
    log_q <- log(6.5)
    crcl_power <- 0.8
    eta_cl + eta_v1 + eta_v2 ~ c(0.1225, 0.056, 0.16, 0.001, 0.001, 0.2025)
    prop_sd <- 0.15
    add_sd <- 1
  })
  model({
    cl <- exp(log_cl + eta_cl) * (CRCL / 100)^crcl_power
    v1 <- exp(log_v1 + eta_v1) * WT / 70
    v2 <- exp(log_v2 + eta_v2)
    q <- exp(log_q)
    cp <- linCmt()
    cp ~ add(add_sd) + prop(prop_sd) + combined2()
  })
}

focei <- function(table, iterations) {
  control <- foceiControl(
    print = 0, covMethod = "", calcTables = FALSE, maxOuterIterations = iterations,
    rxControl = rxControl(covsInterpolation = "nocb", cores = job$cores)
  )
  nlmixr2(vancomycin, table, "focei", control)
}

typical <- rxSolve(rxode2::zeroRe(vancomycin), events, covsInterpolation = "nocb", addDosing = FALSE)
# This compiles the model, so that the timed fit need not.
fit <- focei(events[events$ID <= 10, ], 1)
took <- system.time(fit <- focei(events, job$iterations))[["elapsed"]]
theta <- fixef(fit)
result <- list(
  version = format(packageVersion("nlmixr2")),
  seconds = took,
  typical = typical$cp,
  estimates = list(
    cl = exp(theta[["log_cl"]]), v1 = exp(theta[["log_v1"]]), v2 = exp(theta[["log_v2"]]),
    q = exp(theta[["log_q"]]), crcl_power = theta[["crcl_power"]], prop = theta[["prop_sd"]],
    add = theta[["add_sd"]], "sd(eta_cl)" = sqrt(fit$omega[1, 1])
  )
)
jsonlite::write_json(result, paths[2], auto_unbox = TRUE, digits = NA)
