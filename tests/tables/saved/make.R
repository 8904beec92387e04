# Writes the files beside it. Run it from the project's root; it needs haven.
set.seed(1); n <- 60
d <- data.frame(dose=round(runif(n),2), count=c(NA,rpois(n-1,3)), note=c(NA,sample(c("süd","nord"),n-1,TRUE)), on=c(NA,runif(n-1)<.5),
 stage=factor(sample(c("late","early",NA),n,TRUE,c(.45,.45,.1)),c("late","early","unused")), grade=ordered(sample(c("low","mid","high"),n,TRUE),c("low","mid","high")),
 day=as.Date("2024-01-01")+sample(100,n,TRUE), at=as.POSIXct("2024-01-01",tz="UTC")+3600*sample(900,n,TRUE), wait=as.difftime(sample(48,n,TRUE),units="hours"))
d$health <- haven::labelled(sample(c(1,2,3,9),n,TRUE), c(poor=1,fair=2,good=3,Refused=9))
d$y <- rbinom(n,1,.5)
saveRDS(tibble::as_tibble(d),"tests/reading/saved/frame.rds"); other <- d[1:30,]; save(d,other,file="tests/reading/saved/frames.RData",compress="xz")
d$wait <- as.numeric(d$wait)/24; d$health <- as.numeric(d$health); write.csv(d,"tests/reading/saved/frame.csv",row.names=FALSE)
