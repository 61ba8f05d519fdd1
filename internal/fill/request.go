package fill

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/keyfill/keyfill/internal/annotation"
	"github.com/keyfill/keyfill/internal/hashkey"
	"github.com/keyfill/keyfill/internal/kube"
	"github.com/keyfill/keyfill/resolver"
	"github.com/keyfill/keyfill/resolver/ref"
)

// A request is what the refresher or a command asks of admission. With neither Error nor
// Acknowledge, it asks for the Secret to be filled again. Anyone who may patch the Secret can send
// one, so it carries no value and grants nothing.
type request struct {
	// Version makes each request differ from one that was stored while the webhook was not called.
	Version string `json:"version"`
	// Reads are digests of what the sender read after it saw that version. A replica uses its
	// cache only where it matches one, so no value moves back to an older read.
	Reads []string `json:"reads,omitempty"`
	// Error is to be recorded as keyfill.io/error.
	Error string `json:"error,omitempty"`
	// Unrecorded says that some workload has no record of what the Secret holds now.
	Unrecorded bool `json:"unrecorded,omitempty"`
	// Acknowledge clears the state's Adopted and Unrecorded.
	Acknowledge bool `json:"acknowledge,omitempty"`
	// Manual has the stores read for an immutable Secret too, which is refused if they differ.
	Manual bool `json:"manual,omitempty"`
	// Question is answered only in a dry run, whose reply then has the Answer in its place.
	Question json.RawMessage `json:"question,omitempty"`
	Answer   *Answer         `json:"answer,omitempty"`
}

// pendingRequest returns the request that an update adds, if it changes nothing else of keyfill's.
func pendingRequest(old, next *corev1.Secret) *request {
	text := next.Annotations[annotation.Request]
	if old == nil || text == "" || text == old.Annotations[annotation.Request] {
		return nil
	}
	var r request
	if json.Unmarshal([]byte(text), &r) != nil || !sameData(old.Data, next.Data) ||
		!maps.Equal(usersAnnotations(old.Annotations), usersAnnotations(next.Annotations)) {
		return nil
	}
	return &r
}

func (r request) patch(resourceVersion string) []byte {
	r.Version = resourceVersion
	text, _ := json.Marshal(r) // holds nothing that can fail to marshal
	return kube.MetadataPatch{
		ResourceVersion: resourceVersion,
		Own:             map[string]string{annotation.Request: string(text)},
	}.JSON()
}

func readDigest(key hashkey.Key, namespace, name string, source ref.Source, sum resolver.Sum) string {
	return key.Digest("read", namespace, name, sourceName(source), string(sum[:]))
}

// readDigests returns one digest for each source, sorted.
func readDigests(key hashkey.Key, namespace, name string, sums map[ref.Source]resolver.Sum) []string {
	digests := make([]string, 0, len(sums))
	for source, sum := range sums {
		digests = append(digests, readDigest(key, namespace, name, source, sum))
	}
	slices.Sort(digests)
	return digests
}

func readsDigest(key hashkey.Key, namespace, name string, sums map[ref.Source]resolver.Sum) string {
	return key.Digest("reads", readDigests(key, namespace, name, sums)...)
}
