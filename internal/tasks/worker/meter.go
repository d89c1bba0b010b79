package worker

import "time"

// average follows a duration, with most weight on the last few samples. Zero means no sample.
type average time.Duration

func (a *average) add(sample time.Duration) {
	if *a == 0 {
		*a = average(sample)
	}
	*a += (average(sample) - *a) / 8
}

const meteredSeconds = 60

// meter counts the requests of the last minute. Its clock is the age of an instance.
type meter struct {
	total   int64
	seconds [meteredSeconds]meteredSecond
}

type meteredSecond struct {
	start    time.Duration
	requests int64
	spent    time.Duration
}

func (m *meter) add(age, latency time.Duration) {
	second := &m.seconds[age/time.Second%meteredSeconds]
	if start := age.Truncate(time.Second); second.start != start {
		*second = meteredSecond{start: start}
	}
	second.requests++
	second.spent += latency
	m.total++
}

func (m *meter) read(age time.Duration) (perSecond float64, meanLatency time.Duration) {
	from := max(age.Truncate(time.Second)-(meteredSeconds-1)*time.Second, 0)
	var sum meteredSecond
	for _, second := range &m.seconds {
		if second.start >= from {
			sum.requests += second.requests
			sum.spent += second.spent
		}
	}
	if sum.requests == 0 {
		return 0, 0
	}
	return float64(sum.requests) / max(age-from, time.Second).Seconds(), sum.spent / time.Duration(sum.requests)
}
