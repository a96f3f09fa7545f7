// Correct code, which MSan fails unless the C++ library is instrumented too.
#include <map>
#include <sstream>
#include <string>

int main() {
  std::map<std::string, int> counts;
  std::istringstream words("one two three two three three");
  for (std::string word; words >> word;) counts[word]++;
  int total = 0;
  for (const auto &count : counts) total += count.second;
  return total == 6 ? 0 : 1;
}
