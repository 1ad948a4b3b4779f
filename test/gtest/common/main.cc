/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "needs.h"

#include <iostream>
#include <map>

namespace
{

std::map<std::string, unsigned> &all_needs()
{
    static std::map<std::string, unsigned> needs;

    return needs;
}

void print_needs(const std::string &test)
{
    const std::pair<Need, const char *> names[] = {
            {ONE_SETUP, "one_setup"},
            {ONE_DRIVER, "one_driver"},
            {COMPUTE, "compute"},
            {ENDS_ABRUPTLY, "ends_abruptly"},
            {MANY_OPERATIONS, "many_operations"},
            {GIBIBYTES, "gibibytes"},
            {ARC_B, "arc_b"},
            {GPU_MAX, "gpu_max"}};

    std::cout << test;
    for (const auto &[need, name] : names) {
        if ((all_needs()[test] & need) != 0) {
            std::cout << ' ' << name;
        }
    }
    std::cout << '\n';
}

} // namespace

bool note_needs(const char *test, unsigned needs) noexcept
{
    return all_needs().emplace(test, needs).second;
}

int main(int argc, char **argv)
{
    testing::InitGoogleTest(&argc, argv);
    if ((argc != 2) || (std::string(argv[1]) != "--list-needs")) {
        return RUN_ALL_TESTS();
    }

    const testing::UnitTest &all = *testing::UnitTest::GetInstance();
    for (int i = 0; i < all.total_test_suite_count(); ++i) {
        const testing::TestSuite &suite = *all.GetTestSuite(i);

        for (int j = 0; j < suite.total_test_count(); ++j) {
            print_needs(std::string(suite.name()) + "." +
                        suite.GetTestInfo(j)->name());
        }
    }
    return 0;
}
