package catalog

var (
	backupOptions []Option
	backupActions []Action
)
