// A SoapySDR driver for tests. Processes that name the same `air` file share a flat channel.
//
// It is as strict as hardware: a write without a timestamp fails, a late one is dropped and
// reported afterwards, and reads and writes are cut short at random. Its clock waits for the
// slowest reader, so a busy machine cannot make a burst late.
//
// Arguments: air=FILE, role=server|device, offset_hz=N, and the faults clock=no, stamps=no,
// lock=no, pps=no, underflow=yes and overflow=READS.
#include <SoapySDR/Device.hpp>
#include <SoapySDR/Registry.hpp>
#include <SoapySDR/Time.hpp>
#include <algorithm>
#include <chrono>
#include <complex>
#include <deque>
#include <fcntl.h>
#include <random>
#include <stdexcept>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

using Sample = std::complex<float>;
using Names = std::vector<std::string>;
constexpr long long RING = 1 << 20, STEP = 2048, RADIOS = 16;

struct Air {
    long long clock, moved_us, radios;
    long long cursor[RADIOS];  // 0 for a radio that is not listening
    Sample heard_by[2][RING];  // the server, and the devices
};

struct Locked {
    int file;
    explicit Locked(int file) : file(file) { flock(file, LOCK_EX); }
    ~Locked() { flock(file, LOCK_UN); }
};

class StrictSdr : public SoapySDR::Device {
    SoapySDR::Kwargs args;
    int file, index, side;
    Air *air;
    double rate = 0, frequency = 0, offset_hz;
    long long origin = 0, reads = 0;
    std::deque<int> events;
    std::minstd_rand random;

    bool is(const char *key, const char *value) const {
        return args.count(key) && args.at(key) == value;
    }
    SoapySDR::Stream *handle(int way) { return reinterpret_cast<SoapySDR::Stream *>(way + 1L); }
    std::complex<double> carrier(long long tick) const {
        return std::polar(1.0, 2 * M_PI * offset_hz * tick / rate);
    }

    void advance() {
        using namespace std::chrono;
        long long now = duration_cast<microseconds>(steady_clock::now().time_since_epoch()).count();
        if (now - air->moved_us < 1e6 * STEP / rate) return;
        for (long long cursor : air->cursor)
            if (cursor && cursor + STEP < air->clock) return;
        for (auto &ring : air->heard_by) std::fill_n(ring + (air->clock + RING / 2) % RING, STEP, 0);
        air->clock += STEP;
        air->moved_us = now;
    }

public:
    explicit StrictSdr(const SoapySDR::Kwargs &given) : args(given) {
        file = open(args.at("air").c_str(), O_RDWR | O_CREAT, 0600);
        if (file < 0 || ftruncate(file, sizeof(Air))) throw std::runtime_error("no air file");
        air = static_cast<Air *>(mmap(0, sizeof(Air), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
        Locked locked(file);
        air->clock = std::max(air->clock, STEP);
        index = air->radios++ % RADIOS;
        side = is("role", "server") ? 0 : 1;
        offset_hz = args.count("offset_hz") ? std::stod(args.at("offset_hz")) : 0;
        origin = -1000003LL * (index + 1);
        random.seed(index + 1);
    }
    ~StrictSdr() override {
        air->cursor[index] = 0;
        munmap(air, sizeof(Air));
        close(file);
    }

    std::string getDriverKey() const override { return "strict"; }
    std::string getHardwareKey() const override { return "test"; }
    size_t getNumChannels(int) const override { return 1; }
    Names listAntennas(int, size_t) const override { return {"TX/RX", "RX2"}; }
    SoapySDR::Range getGainRange(int, size_t) const override { return {0, 60}; }
    void setSampleRate(int, size_t, double wanted) override { rate = std::min(wanted, 4e6); }
    double getSampleRate(int, size_t) const override { return rate; }
    void setFrequency(int, size_t, double wanted, const SoapySDR::Kwargs &) override {
        frequency = std::min(wanted, 6e9);
    }
    double getFrequency(int, size_t) const override { return frequency; }
    Names listClockSources() const override { return {"internal", "external"}; }
    Names listTimeSources() const override { return {"none", "external"}; }
    Names listSensors() const override { return {"ref_locked"}; }
    std::string readSensor(const std::string &) const override {
        return is("lock", "no") ? "false" : "true";
    }
    bool hasHardwareTime(const std::string &) const override { return !is("clock", "no"); }
    long long getHardwareTime(const std::string &) const override {
        return SoapySDR::ticksToTimeNs(air->clock - origin, rate);
    }
    void setHardwareTime(long long ns, const std::string &what) override {
        if (what == "PPS" && is("pps", "no")) return;
        origin = air->clock - SoapySDR::timeNsToTicks(ns, rate);
    }

    SoapySDR::Stream *setupStream(int way, const std::string &format, const std::vector<size_t> &,
                                  const SoapySDR::Kwargs &) override {
        if (format != "CF32" || !rate || !frequency) throw std::runtime_error("not set up");
        return handle(way);
    }
    int activateStream(SoapySDR::Stream *stream, int, long long, size_t) override {
        Locked locked(file);
        if (stream == handle(SOAPY_SDR_RX)) air->cursor[index] = air->clock;
        return 0;
    }

    int readStream(SoapySDR::Stream *, void *const *buffers, size_t wanted, int &flags,
                   long long &ns, long timeout_us) override {
        long long &cursor = air->cursor[index];
        if (cursor == air->clock && timeout_us) usleep(250);
        Locked locked(file);
        if (cursor && timeout_us) advance();
        if (!cursor || cursor == air->clock) return SOAPY_SDR_TIMEOUT;
        long long count = std::min<long long>({air->clock - cursor, (long long)wanted,
                                               1 + (long long)random() % 3000});
        if (args.count("overflow") && ++reads % std::stoll(args.at("overflow")) == 0) {
            cursor += count;
            return SOAPY_SDR_OVERFLOW;
        }
        std::complex<double> turn = std::conj(carrier(cursor)), step = std::conj(carrier(1));
        auto noise = [&] { return 0.006f * (random() / float(random.max()) - 0.5f); };
        for (long long n = 0; n < count; n++, turn *= step)
            static_cast<Sample *>(buffers[0])[n] = Sample(0.004f + noise(), noise()) +
                air->heard_by[side][(cursor + n) % RING] * Sample(turn);
        flags = is("stamps", "no") ? 0 : SOAPY_SDR_HAS_TIME;
        ns = SoapySDR::ticksToTimeNs(cursor - origin, rate);
        cursor += count;
        return count;
    }

    int writeStream(SoapySDR::Stream *, const void *const *buffers, size_t given, int &flags,
                    long long ns, long) override {
        if (!(flags & SOAPY_SDR_HAS_TIME)) return SOAPY_SDR_STREAM_ERROR;
        Locked locked(file);
        long long start = SoapySDR::timeNsToTicks(ns, rate) + origin;
        long long count = std::min<long long>(given, 1 + random() % 700);
        if (start + count > air->clock + RING / 4) return SOAPY_SDR_TIMEOUT;
        if (start < air->clock || is("underflow", "yes")) {
            events.push_back(start < air->clock ? SOAPY_SDR_TIME_ERROR : SOAPY_SDR_UNDERFLOW);
            return count;
        }
        std::complex<double> turn = carrier(start) * std::polar(0.2, 1.0 * index), step = carrier(1);
        for (long long n = 0; n < count; n++, turn *= step)
            air->heard_by[1 - side][(start + n) % RING] +=
                static_cast<const Sample *>(buffers[0])[n] * Sample(turn);
        if (count == (long long)given && flags & SOAPY_SDR_END_BURST) events.push_back(0);
        return count;
    }

    int readStreamStatus(SoapySDR::Stream *, size_t &, int &, long long &, long) override {
        if (events.empty()) return SOAPY_SDR_TIMEOUT;
        int event = events.front();
        events.pop_front();
        return event;
    }
};

static SoapySDR::Registry registered(
    "strict", [](const SoapySDR::Kwargs &args) { return SoapySDR::KwargsList{args}; },
    [](const SoapySDR::Kwargs &args) -> SoapySDR::Device * { return new StrictSdr(args); },
    SOAPY_SDR_ABI_VERSION);
