package mirror

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// A summary of up to smallBytes is always held. Larger ones share namespaceBytes in each namespace,
// and mirrorBytes in all.
const (
	smallBytes     = 8 << 10
	namespaceBytes = 4 << 20
	mirrorBytes    = 16 << 20
)

// A budget says which of one Mirror's summaries are held in full.
type budget struct {
	mu          sync.Mutex // a watch that is ending can overlap the next list
	byObject    map[types.NamespacedName]int
	byNamespace map[string]int
	total       int
}

func (b *budget) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byObject, b.byNamespace, b.total = map[types.NamespacedName]int{}, map[string]int{}, 0
}

// charge replaces what an object was charged before. It reports false, and charges nothing, if there is no room.
func (b *budget) charge(name types.NamespacedName, size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if before := b.byObject[name]; before > 0 {
		delete(b.byObject, name)
		b.total -= before
		if b.byNamespace[name.Namespace] -= before; b.byNamespace[name.Namespace] == 0 {
			delete(b.byNamespace, name.Namespace)
		}
	}
	if size <= smallBytes {
		return true
	}
	if b.byNamespace[name.Namespace]+size > namespaceBytes || b.total+size > mirrorBytes {
		return false
	}
	b.byObject[name] = size
	b.byNamespace[name.Namespace] += size
	b.total += size
	return true
}

// SizeOf estimates the memory that a map takes.
func SizeOf(texts map[string]string) int {
	const perEntry = 64
	size := 0
	for name, value := range texts {
		size += perEntry + len(name) + len(value)
	}
	return size
}
