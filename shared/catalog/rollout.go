package catalog

var (
	masterRolloutOptions, workerRolloutOptions []Option
	rolloutActions                             []Action
)
