// Package usage tells which keys a workload uses, and whether its Pods are behind on them.
//
// Each workload records, on its own metadata, digests of the keys that its Pods started with.
// Every decision compares that record with the live Secrets and ConfigMaps, so none depends on
// keyfill having seen an event. A rollout is a new keyfill.io/revision on the Pod template.
package usage
