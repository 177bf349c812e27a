package catalog

// AccessSettings are the options that say how access is taken back.
type AccessSettings struct{}
