package secret

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"

	"github.com/keyfill/keyfill/internal/controller/refresh"
	"github.com/keyfill/keyfill/internal/fill"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/resolver/ref"
)

// These names were released here. Their code is under internal.
type (
	// A Filler reads the stores for Secrets.
	Filler = fill.Filler
	// A KeyError is the failure of one key's reference.
	KeyError = fill.KeyError
	// A Summary is what workloads need to know of a filled Secret.
	Summary = fill.Summary
	// A Description is what a Secret's annotations tell without the hash key.
	Description = fill.Description
	// An Answer is the reply to a QuestionPatch.
	Answer = fill.Answer
	// A Refresher keeps Secrets in step with their stores.
	Refresher = refresh.Refresher
)

// ErrNotCalled says that the API server passed keyfill by.
var ErrNotCalled = fill.ErrNotCalled

// Summarize returns nil unless keyfill fills the Secret that has these annotations.
func Summarize(namespace string, annotations map[string]string) *Summary {
	return fill.Summarize(namespace, annotations)
}

// Describe returns nil for a Secret that asks nothing of keyfill.
func Describe(syntax ref.Syntax, namespace string, annotations map[string]string) *Description {
	return fill.Describe(syntax, namespace, annotations)
}

// RefreshPatch is a merge patch that has admission read the stores for one version of a Secret.
func RefreshPatch(resourceVersion string) []byte { return fill.RefreshPatch(resourceVersion) }

// QuestionPatch is a merge patch, for a dry run, that puts a question to Filler.Inspect.
func QuestionPatch(question json.RawMessage) []byte { return fill.QuestionPatch(question) }

// ReadReply takes the annotations in the reply to either patch.
func ReadReply(annotations map[string]string) (*Answer, error) { return fill.ReadReply(annotations) }

// Consumers are the workloads that use Secrets.
type Consumers interface {
	// Record fails unless each workload that uses the Secret has a record of what it holds now.
	Record(ctx context.Context, secret types.NamespacedName) error
	// Refreshed says that a version of the Secret is keyfill's own work.
	Refreshed(secret types.NamespacedName, resourceVersion string)
}

// NewRefresher returns a Refresher that does nothing until Start.
func NewRefresher(filler *Filler, cluster *kube.Cluster, recorder events.EventRecorder, consumers Consumers) *Refresher {
	return refresh.New(refresh.Options{
		Filler: filler, Cluster: cluster, Events: recorder,
		Recorded: func(ctx context.Context, secret types.NamespacedName) bool {
			return consumers.Record(ctx, secret) == nil
		},
		Refreshed: func(secret types.NamespacedName, version string) { consumers.Refreshed(secret, version) },
	})
}
