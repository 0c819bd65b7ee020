// Prints the cost of a call from Go, as a row of the table of `make bench-languages`.
package main

import (
	"fmt"
	"log"
	"math"
	"time"

	"example/rlimit"
)

func best(call func(key string) (bool, error)) float64 {
	var keys [1000]string
	for i := range keys {
		keys[i] = fmt.Sprintf("10.0.%d.%d", i/250, i%250)
	}
	const calls = 2_000
	fastest := math.Inf(1)
	for round := 0; round < 1000; round++ {
		start := time.Now()
		for i := 0; i < calls; i++ {
			if allowed, err := call(keys[i%len(keys)]); !allowed {
				log.Fatal("refused: ", err)
			}
		}
		fastest = math.Min(fastest, float64(time.Since(start))/calls)
	}
	return fastest
}

func main() {
	limiter, err := rlimit.New("1000000/hour token_bucket", "")
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	allow := best(func(key string) (bool, error) { return limiter.Allow(key, 1) })
	hit := best(func(key string) (bool, error) {
		decision, err := limiter.Hit(key, 1)
		return decision.Allowed, err
	})
	fmt.Printf("| Go (cgo) | %.0f | %.0f |\n", allow, hit)
}
