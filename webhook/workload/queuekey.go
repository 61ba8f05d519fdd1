package workload

// GetNamespace tells the work queue whose turn a workload takes.
func (i id) GetNamespace() string { return i.Namespace }
