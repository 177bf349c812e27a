package catalog

// The dump action, which every charm has, and its parameter.
const (
	ActDump           = "dump"
	ParamWorkloadLogs = "workload-logs"
)

var dump = Action{
	Name:        ActDump,
	Description: "Write the unit's logs, files and state, without secrets, to a root-only archive, and return its path. A master adds Events, nodes and pods.",
	Params: []Param{
		{Name: ParamWorkloadLogs, Type: Boolean, Description: "Also take the logs of pods outside kube-system, which may hold your own secrets.", Default: "false"},
	},
}
