// Spends from a budget that every process with the same name shares: spend LIMITS NAME CALLS

#include <iostream>

#include <rlimit.hpp>

int main(int argc, char **argv) try {
    if (argc != 4) return std::cerr << "usage: spend LIMITS NAME CALLS\n", 2;

    librlimit::Options options;
    options.name = argv[2];
    librlimit::Limiter limiter(argv[1], options);

    int admitted = 0;
    for (int calls = std::stoi(argv[3]); calls > 0; calls--) admitted += limiter.allow("everyone");
    std::cout << "admitted " << admitted << ", remaining " << limiter.peek("everyone").remaining() << '\n';
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
